# The fast recipe with the paper's loss, and without regrading.
base: fast.yml
name: fast_l1
datasets: {train: {tasks: {blur: {regrade: 0}, clean: {regrade: 0}}}}
train: {pixel_opt: {type: L1Loss}, losses: {tone: ~}}
