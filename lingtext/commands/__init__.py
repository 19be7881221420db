"""One module for each verb. Its `run` takes the flags that `lingtext.main.VERBS` lists."""
