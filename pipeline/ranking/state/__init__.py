"""What is known of users and items at a moment: timelines and counts, which follow live events."""
