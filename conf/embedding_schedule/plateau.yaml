defaults: [/schedule/plateau@_here_]
