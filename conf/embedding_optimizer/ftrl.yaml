defaults: [/optimizer/ftrl@_here_]
