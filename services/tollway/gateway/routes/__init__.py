"""The routes of both listeners, a module to a subject."""
