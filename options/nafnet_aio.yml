# NAFNet (width 32) with UDBM's data, recipe and validator, for as many steps as one of UDBM's stages.
base: [parts/recipe.yml, parts/aio_data.yml]
name: nafnet_aio
model_type: RestorationModel

network_g: {type: NAFNet, width: 32, enc_blk_nums: [1, 1, 1, 28], middle_blk_num: 1, dec_blk_nums: [1, 1, 1, 1]}
train: {total_iter: 600000, estimator_iter: 0}
