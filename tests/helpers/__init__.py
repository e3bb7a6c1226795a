"""Writers of test inputs, and oracles that are independent of the product."""
