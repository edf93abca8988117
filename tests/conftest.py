import os

# No test, and no program that one starts, may read or write the user's own records of trials.
os.environ["BACKPLANE_NO_TRIAL_CACHE"] = "1"
