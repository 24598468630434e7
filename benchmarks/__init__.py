"""Speed, memory and accuracy, measured against other tools."""
