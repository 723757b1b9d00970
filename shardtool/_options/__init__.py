"""Every option, declared once. Nothing heavy is imported here, since `--help` needs it all."""
