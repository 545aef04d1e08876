# UDBM-M on all five tasks with the paper's recipe (Table 1): the estimator, then the bridge.
base: [parts/recipe.yml, parts/aio_data.yml]
name: udbm_aio_M

network_u: {type: UncertaintyArch, width: 16, depth: 28}
network_g: {type: UDBMArch, width: 24, depth: 28}
