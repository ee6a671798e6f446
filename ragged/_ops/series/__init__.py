"""Rows as series in order: lags, differences, windows, fills and interpolation."""
