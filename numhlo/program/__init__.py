"""One traced call made runnable: its guards, result plan, back end and launcher."""
