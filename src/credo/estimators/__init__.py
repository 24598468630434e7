"""The door for arrays, with the conventions of scikit-learn."""
