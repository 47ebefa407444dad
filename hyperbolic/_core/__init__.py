"""What the public ops share: checks, autograd, and the choice of back end. All of it is private."""
