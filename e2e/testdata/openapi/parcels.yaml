# Inputs for which a made-up value is not enough, and one too long to list in a header.
openapi: 3.0.3
info: {title: Parcels, version: "1"}
paths:
  /reports:
    get:
      operationId: report
      parameters:
        - {name: day, in: query, required: true, schema: {type: string, format: date, example: "2025-03-04"}}
        - {name: depots, in: query, required: true, schema: {type: array, items: {type: integer, minimum: 100}}}
        - {name: "SentAt<", in: query, schema: {type: string, format: date-time}}
        - {name: filter, in: query, style: deepObject, schema: {type: object, properties: {city: {type: string}}}}
      responses:
        "200":
          description: The heaviest box.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Box"}
  /accounts/{AccountSid}/labels/{Sid}.json:
    post:
      operationId: label.update
      parameters:
        - {name: AccountSid, in: path, required: true, schema: {type: string, pattern: "^AC[0-9a-f]{32}$"}}
        - {name: Sid, in: path, required: true, schema: {type: string}}
      requestBody:
        content:
          application/x-www-form-urlencoded:
            schema:
              required: [Url, Express]
              properties:
                Url: {type: string, format: uri}
                Express: {type: boolean}
  /docs/{id}/ask:
    post:
      operationId: ask
      parameters:
        - {name: id, in: path, required: true, schema: {type: integer}}
      requestBody:
        content:
          application/json:
            schema:
              allOf:
                - {required: [question], properties: {question: {type: string, minLength: 10}}}
                - oneOf: [{required: [box], properties: {box: {$ref: "#/components/schemas/Box"}}}, {required: [code]}]
  /boxes:
    put:
      operationId: boxes.replace
      requestBody:
        required: true
        content:
          application/json:
            schema: {type: array, minItems: 2, items: {$ref: "#/components/schemas/Box"}}
  /manifests:
    post:
      operationId: manifest.add
      requestBody: {required: true, content: {text/csv: {}}}
  /shipments:
    post:
      operationId: ship
      description: &long >-
        Books a shipment with whichever carrier is cheapest for the route, prints its label, tells the recipient
        when to expect it, and files the customs papers if it crosses a border. The price covers every step, also
        when a carrier refuses the shipment and another has to be found.
      requestBody:
        content:
          application/json:
            schema:
              type: object
              required: [sender, recipient]
              properties:
                sender: &field {type: string, description: *long}
                recipient: *field
                street: *field
                city: *field
                region: *field
                postcode: *field
                country: *field
                phone: *field
                contents: *field
                reference: *field
                carrier: *field
                service: *field
                insurance: *field
                customs: *field
                remarks: *field
components:
  schemas:
    Box:
      type: object
      required: [grams]
      properties:
        grams: {type: integer, minimum: 5}
        inside: {$ref: "#/components/schemas/Box"}
