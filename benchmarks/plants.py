"""Plants of any size for the benchmarks. None of them is an example, and no default was tuned on them."""


def chain(masses, duration=4.0, design=""):
    """Masses joined by hardening springs and pushed at one end: two states each."""
    x = ["0", *(f"x{k}" for k in range(masses)), "0"]
    states = "\n".join(
        f'x{k} = {{ rate = "v{k}", initial = [-0.1, 0.1] }}\n'
        f'v{k} = {{ rate = "(k*({x[k]} - 2*x{k} + {x[k + 2]}) - 80*x{k}^3 - c*v{k}{" + push" * (k == 0)})/m", '
        "initial = [-0.1, 0.1] }"
        for k in range(masses)
    )
    return f"""name = "chain"
sample_time = 0.01
[parameters]
m = {{ nominal = 1, rel_std = 0.05 }}
k = {{ nominal = 60, rel_std = 0.1 }}
c = {{ uniform = [0.5, 1.5] }}
[states]
{states}
[inputs]
push = {{ noise = {{ std = 8, bandwidth = 1.5 }} }}
[sensors]
first = {{ measures = "x0", noise_std = 0.003 }}
last = {{ measures = "x{masses - 1}", noise_std = 0.003 }}
force = {{ measures = "push", noise_std = 0.1 }}
[targets]
speed = {{ equals = "v{masses // 2}" }}
[scenarios]
duration = {duration}
count = 320
{design}"""


def stiff_motor(duration=1.0):
    """Its electrical time constant is a hundredth of the sample time."""
    return f"""name = "motor"
sample_time = 0.002
[parameters]
R = {{ nominal = 1.2, rel_std = 0.1 }}
K = {{ nominal = 0.05, rel_std = 0.05 }}
J = {{ nominal = 2e-4, rel_std = 0.1 }}
[states]
angle = {{ rate = "w", initial = [-1, 1] }}
w = {{ rate = "(K*i - 1e-4*w - 0.05*sin(angle))/J", initial = [-5, 5] }}
i = {{ rate = "(u - R*i - K*w)/2.4e-5", initial = 0 }}
[inputs]
u = {{ steps = {{ range = [-3, 3], hold = [0.02, 0.2] }} }}
[sensors]
encoder = {{ measures = "angle", resolution = 0.01, noise_std = 0.002 }}
voltage = {{ measures = "u" }}
[targets]
speed = {{ equals = "w" }}
[scenarios]
duration = {duration}
count = 320
"""


def plate(duration=2.0):
    """A heated plate of 16 by 16 points."""
    return f"""name = "plate"
sample_time = 0.05
[parameters]
alpha = {{ nominal = 0.05, rel_std = 0.1 }}
[space]
x = {{ range = [0, 1], points = 16 }}
y = {{ range = [0, 1], points = 16 }}
[fields.T]
rate = "alpha*(T_xx + T_yy) + power*exp(-30*((x - 0.3)^2 + (y - 0.6)^2)) - 0.02*T^2"
initial = {{ mean = 1, std = 0.3, length = 0.3 }}
boundary = {{ gradient = 0 }}
[inputs]
power = {{ steps = {{ range = [0, 10], hold = [0.2, 1] }} }}
[sensors]
corner = {{ measures = "T(0.1, 0.9)", noise_std = 0.02 }}
command = {{ measures = "power" }}
[targets]
hottest = {{ equals = "max(T)" }}
[scenarios]
duration = {duration}
count = 64
"""
