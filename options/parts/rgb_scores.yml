# How the 3-task, 5-task and CDD11 protocols score: scikit-image's PSNR and SSIM, in RGB, on unrounded results.
val:
  rounded: false
  metrics:
    psnr: {type: udbm_psnr, color: rgb}
    ssim: {type: udbm_skimage_ssim}
