"""The functions of `ragged.ops`, for data that has segment ids in place of offsets."""
