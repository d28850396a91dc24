defaults: [/optimizer/adagrad@_here_]
