"""The generated driver: it takes the feeds, gets memory, and goes through a Plan's steps."""
