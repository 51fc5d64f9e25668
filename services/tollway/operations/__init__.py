"""What operators and merchants do, shared by the command line, the APIs and the console."""
