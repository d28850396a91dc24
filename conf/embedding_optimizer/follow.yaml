# The dense optimizer, at its rate unless one is given here.
lr: null
