"""Works out what a bake must do, and what that will cost. Nothing here writes to the store."""
