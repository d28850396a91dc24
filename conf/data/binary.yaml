# The binary layouts of SOK, DLRM, HugeCTR, TorchRec and DeepLearningExamples, read in place.
defaults: [/keys_binary@_here_, _self_]
