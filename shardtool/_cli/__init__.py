"""The command line: a file for each command. Only this layer prints or exits."""
