"""The ops of the API, in eager and static mode alike."""
