"""Speed measurements, and the bridge to the baseline that the tests share."""
