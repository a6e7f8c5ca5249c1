"""What the script's own call of its model shows: its inputs, predictions and intent."""
