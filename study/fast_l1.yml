# The fast recipe with the paper's loss.
base: fast.yml
name: fast_l1
train: {pixel_opt: {type: L1Loss}, losses: {tone: ~}}
