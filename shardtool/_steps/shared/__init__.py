"""The mechanisms that steps are built from. None of these is a step."""
