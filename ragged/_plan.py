"""Saved pickles name `BucketPlan` by this path. Nothing else belongs here."""

from ._buckets.plan import BucketPlan

__all__ = ["BucketPlan"]
