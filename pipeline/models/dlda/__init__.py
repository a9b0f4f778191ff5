"""D-LDA: topics over dynamic sessions."""
