"""The console's pages and forms, a module or package for each subject."""
