"""Published methods that don't pay at our size. The core loads them by name, if asked to."""
