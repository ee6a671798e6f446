"""Operations that treat each row as a series: lags, differences, windows, ranks, interpolation."""
