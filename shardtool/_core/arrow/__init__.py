"""Arrow arrays and schemas: what every layer does with columns."""
