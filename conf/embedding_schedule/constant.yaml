defaults: [/schedule/constant@_here_]
