"""The part of a status that is about one deployment, one model, or one model of one deployment."""

from dataclasses import replace

from exporter.signals.findings import About
from exporter.snapshot import Finding, Status
from exporter.speed.limit import limited_by


def narrowed(status: Status, deployment: str, model: str) -> Status:
    """An empty name stands for all. What is of no one deployment or model concerns them all."""
    if not (deployment or model):
        return status

    def is_asked(its_deployment: str, its_model: str | None = None) -> bool:
        pairs = (deployment, its_deployment), (model, its_model)
        return all(asked == own for asked, own in pairs if asked and own)

    workers = tuple(w for w in status.workers if is_asked(w.deployment, w.model))
    homes = {worker.deployment for worker in workers} | {deployment}
    others = {i for w in status.workers for i in w.gpus} - {i for w in workers for i in w.gpus}
    models = {worker.key: worker.model for worker in status.workers}

    def concerns(finding: Finding) -> bool:
        if finding.row.about is About.GPU:
            return finding.labels.get("gpu") not in {str(index) for index in others}
        own = finding.subject if finding.row.about is About.MODEL else models.get(finding.place)
        return finding.deployment in ("", *homes) and is_asked(finding.deployment, own)

    return replace(
        status,
        workers=workers,
        routers=tuple(each for each in status.routers if each.deployment in homes),
        availability=tuple(each for each in status.availability if each.deployment in homes),
        gpus=tuple(card for card in status.gpus if card.index not in others),
        limited_by=limited_by(workers),
        findings=tuple(filter(concerns, status.findings)),
        models=tuple(e for e in status.models if is_asked(e.deployment, e.model)),
        capacity=tuple(e for e in status.capacity if is_asked(e.deployment, e.model)),
        requests=tuple(e for e in status.requests if is_asked(e.deployment, e.model)),
        slowdowns=tuple(e for e in status.slowdowns if is_asked(e.deployment, e.model)),
        handicaps=tuple(e for e in status.handicaps if is_asked(e.deployment, e.model)),
        launches=tuple(e for e in status.launches if is_asked(e.deployment, e.model)),
    )
