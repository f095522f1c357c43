import sys

import deepspeed
import torch
from common import dataset, flattened, network, report

deepspeed.init_distributed(dist_backend=sys.argv[-1])
for stage in (1, 2, 3):
    model = network()
    before = flattened(model.parameters())
    engine, _, loader, _ = deepspeed.initialize(
        model=model,
        optimizer=torch.optim.AdamW(model.parameters(), lr=0.01),
        training_data=dataset(),
        config={
            "train_micro_batch_size_per_gpu": 4,
            "gradient_clipping": 1.0,
            "zero_optimization": {
                "stage": stage,
                "reduce_bucket_size": 2000,
                "stage3_param_persistence_threshold": 0,
            },
        },
    )
    for inputs, labels in loader:
        engine.backward(torch.nn.functional.cross_entropy(engine(inputs), labels))
        engine.step()
    with deepspeed.zero.GatheredParameters(list(model.parameters())):
        report(f"zero{stage}", before, flattened(model.parameters()))
