defaults: [/optimizer/adamax@_here_]
