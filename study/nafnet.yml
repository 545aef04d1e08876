# NAFNet with the fast recipe, and as many multiply-adds as UDBM's two networks: 1.82 G against 1.79 G at 256².
base: fast.yml
name: nafnet
model_type: RestorationModel

network_u: ~
network_g: {type: NAFNet, width: 16, enc_blk_nums: [1, 1, 1, 6], dec_blk_nums: [1, 1, 1, 1], zero_init: true}
train: {estimator_iter: 0}
