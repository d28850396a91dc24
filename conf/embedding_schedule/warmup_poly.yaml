defaults: [/schedule/warmup_poly@_here_]
