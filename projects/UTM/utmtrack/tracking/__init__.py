"""One video's state and the step that advances it. Networks come in through `interface`."""
