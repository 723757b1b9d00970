"""What every layer shares: options, schemas, storage, errors and array helpers."""
