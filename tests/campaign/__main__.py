import argparse
import sys

import torch

from tests.campaign.trial import through_composition, through_the_bound, through_verify

parser = argparse.ArgumentParser(prog="python -m tests.campaign")
parser.add_argument("count", type=int)
parser.add_argument("--first", type=int, default=0, help="the first seed")
parser.add_argument("--public", action="store_true", help="call verify, which is far slower")
parser.add_argument("--messages", action="store_true", help="models that pass messages")
options = parser.parse_args()
trial = through_verify if options.public else through_the_bound
torch.set_num_threads(1)

wrong = bounded = certified = 0
for done, seed in enumerate(range(options.first, options.first + options.count), 1):
    outcome = (through_composition if options.messages else trial)(seed)
    wrong += outcome.false_certificate
    bounded += outcome.bounded
    certified += outcome.twin_certified
    if outcome.false_certificate:
        print(f"FALSE CERTIFICATE, {outcome.case}", flush=True)
    if done % 1000 == 0 or done == options.count:
        figures = f"{wrong} false certificates, {bounded} bounded, {certified} twins certified"
        print(f"{done} modules: {figures}", flush=True)
sys.exit(bool(wrong))
