defaults: [/optimizer/adadelta@_here_]
