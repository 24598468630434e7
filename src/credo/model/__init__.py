"""Prior + family + rows -> posterior -> predictive. Both front doors call this."""
