"""Training that knows nothing of Ray: Train, Tune and a bare GPU machine all run this code."""
