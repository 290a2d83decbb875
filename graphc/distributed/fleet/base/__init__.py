"""What describes a job: its strategy, its roles and its topology."""
