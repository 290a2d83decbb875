"""Running compiled code: feeds, variants, workspaces and the variable store."""
