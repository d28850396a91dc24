defaults: [/optimizer/sgd@_here_]
