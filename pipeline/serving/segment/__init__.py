"""Takes the messages of Segment's HTTP tracking API as events, user attributes and logins."""
