"""Threads, processes, and what a task may use."""
