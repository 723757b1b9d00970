"""Zip and tar archives as folders.

An archive is listed once, and its members are then read where they lie. Only an archive that cannot
seek is copied to scratch, as one file. So no member's name ever becomes a path on a disk.
"""
