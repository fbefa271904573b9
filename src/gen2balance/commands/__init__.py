"""One file for each command. The parser imports a file only when its command runs."""
